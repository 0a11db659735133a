"""The shipped Gin files. `gin_configs/...` resolves here from any working directory."""
