"""All that daylake knows of older formats, in a file for each. Other modules call it by these names."""

from daylake.storage.migrations.format_1 import (
    drop_sample_days,
    list_old_spellings,
    upgrade_columns,
    upgrade_instance,
    upgrade_ledger,
    upgrade_log_notes,
    upgrade_price_notes,
)
from daylake.storage.migrations.format_2 import upgrade_file_notes, upgrade_home, upgrade_manifest
