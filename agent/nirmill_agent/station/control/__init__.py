"""Commands to a running station, from the local socket or over MQTT."""
