"""Tests that share one Ray. Being a package gives the fixture `ray_cluster` its scope."""
