"""Command line and environment → Plan. One file a launcher. It reads files and runs nothing."""
