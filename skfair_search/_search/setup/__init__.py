"""Validation and preparation before the first fit."""
