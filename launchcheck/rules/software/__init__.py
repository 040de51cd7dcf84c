"""Rules for the job's packages and the driver."""
