"""What `import tunewright` exports."""
