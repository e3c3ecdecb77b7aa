"""Spreadsheets: read in a process of their own, written anew, or edited in place."""
