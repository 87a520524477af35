"""The release number, read by the build and sent to peers."""

__version__ = "0.1.0"
