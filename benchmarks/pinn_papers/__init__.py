"""The experiments of the Hyper-LR-PINN and DPM papers."""
