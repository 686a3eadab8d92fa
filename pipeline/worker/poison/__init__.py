"""The last line of defence: find a message that kills workers, and make it a dead letter.

Restarts at one offset only raise the suspicion, since an outage or a plain kill causes them too. The proof
comes from a child process, which decides the messages without saving anything.
"""
