"""Which lot a scan or a command means, and keeping the open ones in the journal."""
