//! What a run may reach on the network.
