"""Tests that share one API server. Being a package gives the fixture `plane` its scope."""
