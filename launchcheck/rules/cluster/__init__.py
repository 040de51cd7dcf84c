"""Rules for `launchcheck cluster`, which goes on past a fault and sorts the hosts into good and bad."""
