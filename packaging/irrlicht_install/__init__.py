"""Installation and removal of hooks and login services. Internal."""
