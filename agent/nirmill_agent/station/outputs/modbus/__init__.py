"""The newest decision as Modbus TCP registers, for the PLC that works gates and bins."""
