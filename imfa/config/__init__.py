"""Finding, overriding, saving and building LazyConfigs."""

from imfa.config.files import (
    build,
    changed_keys,
    load_config,
    save_config,
    set_classes,
    shipped_configs,
)
