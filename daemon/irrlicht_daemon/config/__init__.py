"""Loads, validates and edits the config file."""

from irrlicht_daemon.config.schema import Config, ModelSettings
from irrlicht_daemon.config.toml_file import ConfigError, load

__all__ = ["Config", "ConfigError", "ModelSettings", "load"]
