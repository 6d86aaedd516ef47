"""Events, messages, errors, the stage contract and the driver. Knows no provider and no HTTP."""
