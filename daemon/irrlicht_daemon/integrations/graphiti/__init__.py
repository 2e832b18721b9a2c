"""Incidents, sent to a Graphiti knowledge graph."""
