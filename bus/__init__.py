"""What travels over NATS, and the clients that carry it."""
