// Prints the median seconds of TFHE-rs's key switch and 4-bit bootstrap, at its default parameters.

use std::time::Instant;

use tfhe::shortint::parameters::PARAM_MESSAGE_2_CARRY_2_KS_PBS_TUNIFORM_2M128;

const ROUNDS: u64 = 200;

fn main() {
    let (secret, keys) = tfhe::shortint::gen_keys(PARAM_MESSAGE_2_CARRY_2_KS_PBS_TUNIFORM_2M128);
    let successor = keys.generate_lookup_table(|x| (x + 1) % 16);
    let mut counter = secret.encrypt(0);
    let mut seconds: Vec<f64> = (0..ROUNDS)
        .map(|_| {
            let start = Instant::now();
            keys.apply_lookup_table_assign(&mut counter, &successor);
            start.elapsed().as_secs_f64()
        })
        .collect();
    assert_eq!(secret.decrypt_message_and_carry(&counter), ROUNDS % 16);
    seconds.sort_by(f64::total_cmp);
    println!("{}", seconds[seconds.len() / 2]);
}
