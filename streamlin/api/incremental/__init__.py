"""What lies behind `Trainer`. Each function takes what has been learnt, and returns what is learnt afterwards."""
