"""All that runs in the job's interpreter. It measures and never judges. Python 3.7, torch 1.5 and later."""
