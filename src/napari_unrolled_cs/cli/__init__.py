"""The ``unrolled-cs`` command. Its flags are derived from the declarations."""
