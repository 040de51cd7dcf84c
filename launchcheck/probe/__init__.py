"""The code that runs in the job's interpreter. It only measures. It must work from Python 3.7 and torch 1.5 on."""
