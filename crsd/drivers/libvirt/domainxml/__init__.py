"""Reads libvirt's domain XML. Nothing here does I/O."""
