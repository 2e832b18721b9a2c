"""Answers an agent's prompts, and sends it replies, from outside its terminal."""
