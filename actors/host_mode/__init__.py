"""Serving or quiesced: the gate that every turn passes, and the actor that moves it."""
