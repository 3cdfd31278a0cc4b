import signal

# A shell starts background jobs with SIGINT ignored, and Python then leaves it so. The Ctrl-C tests need it.
signal.signal(signal.SIGINT, signal.default_int_handler)
