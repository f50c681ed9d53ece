"""What one process runs on: its settings, its tasks, its metrics, and children that never outlive it.

A child's standard input is its lifeline: the parent holds the other end and writes nothing. However the parent ends,
the child reads end-of-file and exits. Children have sessions of their own, so Ctrl-C reaches only the parent, which
stops them in order.
"""
