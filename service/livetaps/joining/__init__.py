"""From timestamped samples of several sources to ordinary samples on one grid. See docs/joining.md.

push → Inbox (refuses wild times, notes reboots) → rows → Joiner (sorts, waits, interpolates) → samples
"""
