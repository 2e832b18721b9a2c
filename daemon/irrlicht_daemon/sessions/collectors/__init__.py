"""The tasks that gather evidence about sessions."""
