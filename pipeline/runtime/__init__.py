"""Matching, scheduling, workers and their supervisor."""
