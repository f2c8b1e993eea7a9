//! A cache of fixed size that answers with one memory access, since the job evicts our tables between samples.
//!
//! Only a key's 64-bit digest is kept. Two keys are mistaken for each other about once in 10^15 lookups.

pub struct Memo<V, const SLOTS: usize> {
    slots: Box<[(u64, V)]>,
    salt: u64,
}

#[derive(Clone, Copy)]
pub struct Key(u64);

impl<V: Copy + Default, const SLOTS: usize> Default for Memo<V, SLOTS> {
    fn default() -> Self {
        Self { slots: vec![(0, V::default()); SLOTS].into(), salt: 1 }
    }
}

impl<V: Copy, const SLOTS: usize> Memo<V, SLOTS> {
    #[inline]
    pub fn key(&self, pairs: impl IntoIterator<Item = (u64, u64)>) -> Key {
        let fold = |a: u64, b: u64| {
            let product = u128::from(a ^ 0x243f_6a88_85a3_08d3) * u128::from(b ^ 0x9e37_79b9_7f4a_7c15);
            product as u64 ^ (product >> 64) as u64
        };
        let digest = pairs.into_iter().fold(fold(self.salt, 0), |digest, (a, b)| fold(digest ^ a, b));
        // An empty slot has the key zero.
        Key(fold(digest, 0) | 1 << 63)
    }

    #[inline]
    pub fn get(&self, key: Key) -> Option<V> {
        let (known, value) = self.slots[key.0 as usize % SLOTS];
        (known == key.0).then_some(value)
    }

    pub fn set(&mut self, key: Key, value: V) {
        self.slots[key.0 as usize % SLOTS] = (key.0, value);
    }

    /// Takes no time and does not allocate.
    pub fn clear(&mut self) {
        self.salt += 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gives_the_right_value_or_none() {
        let mut memo = Memo::<u64, 256>::default();
        let stack =
            |number: u64| [(0x7f00_0000_1000 + number / 64 * 16, number % 8 * 2), (0x5500_0000, number / 8 % 8)];
        (0..4096).for_each(|number| memo.set(memo.key(stack(number)), number));
        let found: Vec<_> = (0..8192).filter_map(|number| Some((number, memo.get(memo.key(stack(number)))?))).collect();
        assert_eq!(found.len(), 256, "similar keys reach every slot");
        assert!(found.iter().all(|(number, value)| number == value));
        memo.clear();
        assert!((0..4096).all(|number| memo.get(memo.key(stack(number))).is_none()));
    }
}
