"""Detectors behind one protocol. A library is imported only when one of its networks is built."""
