"""Evidence → findings, one file a subject, with no I/O. `verdict.judge` is the way in."""
