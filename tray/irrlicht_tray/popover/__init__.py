"""The popover. It is a separate process, because a web view uses too much memory to keep loaded."""
