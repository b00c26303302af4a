"""The shipped configs. Load them with `imfa.config.load_config`, not by importing."""
