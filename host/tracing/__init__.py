"""Traces, through OpenTelemetry."""
