//! Prints the seconds of one Poulpy bootstrap of 32,768 real slots, which leaves 17 levels of 35
//! bits. Its keys are those for powers of two, since the full set takes over 10 GiB.

use std::time::Instant;

use poulpy_ckks::{
    CKKSInfos, GLWEPlaintextMeta, SetCKKSInfos, SlotsKind, api::*, layouts::*,
    presets::bootstrapping::n16_d35_k733_p20_s2c, test_suite::presets::preset_for_backend,
};
use poulpy_core::{api::*, layouts::*};
#[cfg(feature = "avx2")]
use poulpy_cpu_avx::{NTT4x30Avx as Backend, NTT4x30CIAvx as RealBackend};
#[cfg(feature = "ifma")]
use poulpy_cpu_avx512::{NTT3x42CIIfma as RealBackend, NTT3x42Ifma as Backend};
use poulpy_hal::{
    api::{ScratchOwnedAlloc, ScratchOwnedBorrow},
    layouts::{Module, ScratchOwned},
    source::Source,
};

const SECRET_WEIGHT: usize = 1024; // as the preset assumes
const SETUP_BYTES: usize = 256 << 20;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let stock = n16_d35_k733_p20_s2c()?.with_power_of_two_keys()?;
    let preset = preset_for_backend::<Backend, RealBackend>(&stock)?;
    let (low, high) = (preset.input_layout(), preset.bootstrap_layout());
    let module = Module::<Backend>::new(preset.n() as u64);
    let mut setup = ScratchOwned::<Backend>::alloc(SETUP_BYTES);
    let [mut secrets, mut noise, mut masks] = [1, 2, 3].map(|seed| Source::new([seed; 32]));

    let mut coefficients = module.glwe_secret_alloc_from_infos(&high.glwe_layout);
    module.glwe_secret_fill_ternary_hw(&mut coefficients, SECRET_WEIGHT, &mut secrets);
    let mut secret = module.glwe_secret_prepared_alloc_from_infos(&high.glwe_layout);
    module.glwe_secret_prepare(&mut secret, &coefficients);

    let (plan, key_layout) = (preset.plan(), preset.keys_layout());
    let context = BootstrappingContextPrepared::<Backend, f64>::compile(
        &module,
        preset.base2k().into(),
        plan,
        &mut setup.borrow(),
    )?;
    let keys = plan
        .generate_keys(
            &module,
            &coefficients,
            key_layout,
            &mut secrets,
            &mut noise,
            &mut masks,
            &mut setup.borrow(),
        )?
        .prepare(&module, &mut setup.borrow());

    let slots = preset.n() / 2;
    let mut plain = module.ckks_plaintext_alloc_from_slots(slots, low.base2k(), low.k());
    plain.set_meta(GLWEPlaintextMeta {
        slots: SlotsKind::Real,
        ..low.meta()
    });
    let (real, imaginary) = (vec![0.5f64; slots], vec![0.0f64; slots]);
    module.ckks_encode_slots_host_into(&mut plain, &real, &imaginary, &mut setup.borrow())?;
    let mut input = module.ckks_ciphertext_alloc_from_glwe_infos(&low);
    module.ckks_encrypt_sk(
        &mut input,
        &plain,
        &secret,
        &mut noise,
        &mut masks,
        &mut setup.borrow(),
    )?;

    let bytes = module.ckks_bootstrap_tmp_bytes(&high, &low, &context, key_layout);
    let mut scratch = ScratchOwned::<Backend>::alloc(bytes);
    let mut output = module.ckks_ciphertext_alloc_from_glwe_infos(&high);
    let mut seconds = Vec::new();
    for _ in 0..3 {
        output.set_k(high.k());
        let start = Instant::now();
        module.ckks_bootstrap(&mut output, &input, &context, &keys, &mut scratch.borrow())?;
        seconds.push(start.elapsed().as_secs_f64());
    }
    seconds.sort_by(f64::total_cmp);
    println!("{}", seconds[1]);
    Ok(())
}
