"""A whole mill on one computer: broker, hub and stations under one supervisor."""
