//! What every nebula-mesh process needs: logs, health, metrics, secrets and signals.
