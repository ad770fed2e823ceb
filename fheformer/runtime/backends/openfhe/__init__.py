"""The `openfhe` back end: a converted model's own program, on OpenFHE's keys and bootstrapping."""
