import signal


def handle_signals():
    signal.signal(signal.SIGUSR1, signal.SIG_DFL)
    return "Handling."
