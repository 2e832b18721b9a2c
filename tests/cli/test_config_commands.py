def test_config_get_set_and_unset(daemon, irrlicht):
    assert irrlicht("config", "path").stdout.strip() == str(daemon.paths.config)
    irrlicht("config", "set", "ui.editor", "code --wait")
    irrlicht("config", "set", "thresholds.memory_warning", "70")
    assert irrlicht("config", "get", "ui.editor").stdout == "code --wait\n"
    assert "thresholds.memory_warning = 70" in irrlicht("config", "get", "thresholds").stdout

    invalid = irrlicht("config", "set", "thresholds.memory_warning", "high")
    assert invalid.returncode == 1
    assert "memory_warning should be a valid number" in invalid.stderr

    assert irrlicht("config", "set", "safety.dry_run", "true", input="n\n").returncode == 1
    assert "dry_run" not in daemon.paths.config.read_text()
    irrlicht("config", "set", "safety.dry_run", "true", "--yes")
    irrlicht("config", "unset", "ui.editor")
    config = daemon.call("config.get")["config"]
    assert (config["safety"]["dry_run"], config["ui"]["editor"]) == (True, "code")
