"""The station and the hub: model runtime, scan loop, journal and MQTT."""
