//! A cache of fixed size that answers with one memory access, since the job evicts our tables between samples.
//!
//! Only a key's 64-bit digest is kept. Two keys are mistaken for each other about once in 10^15 lookups.

pub struct Memo<V, const SLOTS: usize> {
    /// Empty until the first value comes, so that a short-lived process does not touch their pages.
    slots: Vec<(u64, V)>,
    generation: u64,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Key(u64);

impl Key {
    /// The key of what this one stands for, followed by two more words.
    #[inline(always)]
    pub fn and(self, (a, b): (u64, u64)) -> Self {
        let product = u128::from(self.0 ^ a ^ 0x243f_6a88_85a3_08d3) * u128::from(b ^ 0x9e37_79b9_7f4a_7c15);
        Self(product as u64 ^ (product >> 64) as u64)
    }

    /// Never zero, which marks an empty slot.
    #[inline(always)]
    fn digest(self) -> u64 {
        self.and((0, 0)).0 | 1 << 63
    }
}

impl<V, const SLOTS: usize> Default for Memo<V, SLOTS> {
    fn default() -> Self {
        Self { slots: Vec::new(), generation: 1 }
    }
}

impl<V: Copy + Default, const SLOTS: usize> Memo<V, SLOTS> {
    /// Differs from every key made before the last `clear`.
    #[inline]
    pub fn key(&self, pairs: impl IntoIterator<Item = (u64, u64)>) -> Key {
        pairs.into_iter().fold(Key(self.generation).and((0, 0)), Key::and)
    }

    #[inline]
    pub fn get(&self, key: Key) -> Option<V> {
        let (known, value) = *self.slots.get(key.digest() as usize % SLOTS)?;
        (known == key.digest()).then_some(value)
    }

    pub fn set(&mut self, key: Key, value: V) {
        self.slots.resize(SLOTS, (0, V::default()));
        self.slots[key.digest() as usize % SLOTS] = (key.digest(), value);
    }

    /// Changes at every `clear`.
    #[inline]
    pub fn generation(&self) -> u64 {
        self.generation
    }

    /// Takes no time and does not allocate.
    pub fn clear(&mut self) {
        self.generation += 1;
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
