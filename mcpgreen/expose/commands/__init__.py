"""Command-line programs as tools: argparse's, click's and, through argparse, Django's."""
