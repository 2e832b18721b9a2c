"""The platform's means of containing a process: suspension, OOM scores and memory scopes."""

from irrlicht_daemon.system.platform import containment as containment
from irrlicht_daemon.system.platform import scopes as scopes
