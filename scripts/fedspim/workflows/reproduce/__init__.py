"""`fedspim reproduce`: the paper's figures, and a verdict on each of its claims."""
