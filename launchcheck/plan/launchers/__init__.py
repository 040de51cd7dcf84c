"""One file for each launcher, which reads its command line. table.py lists them."""
