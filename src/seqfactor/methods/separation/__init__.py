"""Blind source separation: from channels to the sources that were mixed in them."""
