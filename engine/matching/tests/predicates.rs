use std::collections::{BTreeMap, BTreeSet};

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use ringmq_matching::{Expression, ExpressionError, Facts, PredicateIndex};

fn parse(text: &str) -> Expression {
    Expression::parse(text, 32).unwrap()
}

fn facts<S: AsRef<str>>(properties: &[(S, S)]) -> Facts<'_> {
    properties
        .iter()
        .map(|(key, value)| (key.as_ref().as_bytes(), value.as_ref().as_bytes()))
        .collect()
}

fn matching<T: Copy>(index: &PredicateIndex<T>, facts: &Facts) -> Vec<T> {
    let mut found = Vec::new();
    index.for_each_match(facts, |&value| found.push(value));
    found
}

fn expression_holds(expression: &Expression, facts: &Facts) -> bool {
    let mut index = PredicateIndex::<()>::default();
    index.get_or_default(expression);
    let found = matching(&index, facts);
    assert!(found.len() <= 1, "{expression:?} is found twice");
    !found.is_empty()
}

fn holds(text: &str, properties: &[(&str, &str)]) -> bool {
    expression_holds(&parse(text), &facts(properties))
}

#[test]
fn every_clause_must_hold() {
    let message = [("location", "roomA"), ("unit", "celsius")];
    assert!(holds("location=roomA", &message));
    assert!(holds("location=roomA&unit=celsius", &message));
    assert!(!holds("location=roomB", &message));
    assert!(!holds("location=roomA&unit=fahrenheit", &message));
}

#[test]
fn case_matters_and_a_missing_key_fails_its_clause() {
    for text in ["Location=roomA", "location=rooma", "floor=1", "floor<1"] {
        assert!(!holds(text, &[("location", "roomA")]), "{text}");
    }
    assert!(!holds("a=1", &[]));
}

#[test]
fn a_clause_is_cut_at_its_first_operator_and_trimmed_without_quoting_or_escaping() {
    for (text, key, value) in [
        ("token=YQ==", "token", "YQ=="),
        (" a b =\tx y\r\n", "a b", "x y"),
        ("a=b>5", "a", "b>5"),
        ("a=b?c/+/#", "a", "b?c/+/#"),
        ("a=\"x\"", "a", "\"x\""),
        ("a=x%20y", "a", "x%20y"),
        ("tag= <b>", "tag", "<b>"),
        ("größe=groß", "größe", "groß"),
    ] {
        assert!(holds(text, &[(key, value)]), "{text}");
    }
    assert!(!holds("a=x", &[("a", " x")]));
}

#[test]
fn a_malformed_expression_is_refused_with_its_fault() {
    for (text, fault) in [
        ("", "expression after '?' is empty"),
        ("  ", "expression after '?' is empty"),
        ("a=1&", "clause 2 is empty"),
        ("a=1& &b=2", "clause 2 is empty"),
        ("=x", "clause 1 has an empty key"),
        ("a= ", "clause 1 has an empty value"),
        ("a>=", "clause 1 has an empty value"),
        ("location", "clause 1 has no operator"),
        ("a!=x", "unknown operator !="),
        ("a==x", "unknown operator =="),
        ("a=>5", "unknown operator =>"),
        ("a=<5", "unknown operator =<"),
        ("a<>5", "unknown operator <>"),
        ("a=1&v>abc", "clause 2 needs a number after >"),
        ("1<v<5", "clause 1 needs a number after <"),
    ] {
        let message = Expression::parse(text, 32).unwrap_err().to_string();
        assert!(message.contains(fault), "{text}: {message}");
    }
}

#[test]
fn clauses_past_the_limit_are_refused() {
    let text = |count| Vec::from_iter((0..count).map(|it| format!("k{it}=1"))).join("&");
    assert!(Expression::parse(&text(32), 32).is_ok());
    let refusal = ExpressionError::TooManyClauses { clauses_max: 32 };
    assert_eq!(Expression::parse(&text(33), 32), Err(refusal));
}

#[test]
fn numbers_are_finite_decimals_with_optional_sign_and_exponent() {
    for (one, other) in
        [("-1.5", "-15e-1"), (".5", "+0.50"), ("1e3", " 1000 "), ("-0", "0"), ("5.", "05")]
    {
        assert!(holds(&format!("v>={one}&v<={one}"), &[("v", other)]), "{one}");
        assert!(!holds(&format!("v>{one}"), &[("v", other)]), "{one}");
        assert!(!holds(&format!("v<{one}"), &[("v", other)]), "{one}");
    }
    for text in ["NaN", "inf", "-infinity", "1e999", "0x10", "1_000", "1,5", "25C", "", "."] {
        assert!(Expression::parse(&format!("v>{text}"), 32).is_err(), "{text}");
        assert!(!holds("v>=0", &[("v", text)]) && !holds("v<0", &[("v", text)]), "{text}");
    }
    assert!(holds("v>-2&v<-1", &[("v", "-1.5")]));
    assert!(!holds("v>1.7976931348623157e308", &[("v", "1.7976931348623157e308")]));
}

#[test]
fn equality_compares_text_even_for_numbers() {
    assert!(holds("v=25", &[("v", "25")]));
    assert!(!holds("v=25", &[("v", "25.0")]));
}

#[test]
fn any_value_of_a_repeated_key_may_satisfy_a_clause() {
    let message = [("v", "1"), ("other", "7"), ("v", "text"), ("v", "20"), ("v", "1")];
    for text in ["v>10&v<5", "v>5&v<10", "v=1&v=20", "v=1"] {
        assert!(holds(text, &message), "{text}");
    }
    assert!(!holds("v>20", &message));
}

#[test]
fn order_spacing_repeats_and_number_spelling_do_not_change_an_expression() {
    assert_eq!(parse("v > 1e1 & a=1 & a=1"), parse("a=1&v>10"));
    assert_eq!(parse("v > 1e1 & a=1 & w<=-1e300").to_string(), "a=1&v>10&w<=-1e300");
    assert_ne!(parse("a=1"), parse("a=2"));
}

#[test]
fn different_expressions_with_one_meaning_keep_their_own_values() {
    let texts = ["v>1", "v>=1.0000000000000002", "v>1&v>0", "v>1&v>=1"];
    let mut index = PredicateIndex::default();
    for text in texts {
        *index.get_or_default(&parse(text)) = text;
    }
    assert_eq!(BTreeSet::from_iter(matching(&index, &facts(&[("v", "2")]))), texts.into());
}

#[test]
fn a_huge_message_matches_each_of_many_predicates_once() {
    let mut index = PredicateIndex::default();
    for number in 0..10_000 {
        *index.get_or_default(&parse(&format!("a={number}&b={number}&v>{number}"))) = number;
    }
    let keys = ["a", "b", "v", "a"];
    let message = (0..100_000).map(|it| (keys[it % 4].to_owned(), (it / 4).to_string()));
    let mut found = matching(&index, &facts(&Vec::from_iter(message)));
    found.sort_unstable();
    assert_eq!(found, Vec::from_iter(0..10_000));
}

#[test]
fn thousands_of_ranges_stay_right_as_they_come_and_go() {
    let mut random = fastrand::Rng::with_seed(1);
    // Each with the least value that it takes, and the first that is too large.
    let ranges = BTreeMap::from_iter((0..6000).map(|_| {
        let (low, widest) = (random.i32(-5000..5000), [3, 50, 5000][random.usize(..3)]);
        match random.u8(..8) {
            0 => (parse(&format!("v>{low}")), (low + 1, i32::MAX)),
            1 => (parse(&format!("v<={low}")), (i32::MIN, low + 1)),
            _ => {
                let end = low + random.i32(-2..widest);
                (parse(&format!("v>={low}&v<{end}")), (low, end))
            }
        }
    }));
    let mut ranges = Vec::from_iter(ranges);
    random.shuffle(&mut ranges);
    let mut index = PredicateIndex::default();
    let mut check = |index: &PredicateIndex<usize>, present: std::ops::Range<usize>| {
        let values = [(); 2].map(|()| random.i32(-5100..5100));
        let values = &values[..random.usize(1..=2)];
        let message = Vec::from_iter(values.iter().map(|it| ("v".to_owned(), it.to_string())));
        let holds =
            |(low, end)| values.iter().any(|&it| it >= low) && values.iter().any(|&it| it < end);
        let mut found = matching(index, &facts(&message));
        found.sort_unstable();
        assert_eq!(found, Vec::from_iter(present.filter(|&it| holds(ranges[it].1))));
    };
    for (number, (range, _)) in ranges.iter().enumerate() {
        *index.get_or_default(range) = number;
        if number % 100 == 0 {
            check(&index, 0..number + 1);
        }
    }
    for (number, (range, _)) in ranges.iter().enumerate() {
        assert_eq!(index.remove(range), Some(number));
        if number % 100 == 0 {
            check(&index, number + 1..ranges.len());
        }
    }
    assert!(index.is_empty());
}

type Clause = (&'static str, &'static str, &'static str);

const KEYS: &[&str] = &["a", "b", "long key"];
const NUMBERS: &[&str] = &["-1.5", "0", "1", "1.0", "20"];

fn clauses() -> impl Strategy<Value = Vec<Clause>> {
    vec((select(KEYS), select(&["=", "=", ">", ">=", "<", "<="][..]), select(NUMBERS)), 1..4)
}

/// The manual's definition, sharing no code with the crate.
fn clause_holds(&(key, operator, wanted): &Clause, message: &[(&str, &str)]) -> bool {
    let number = |text: &str| text.parse().unwrap_or(f64::NAN);
    message.iter().filter(|pair| pair.0 == key).any(|&(_, value)| match operator {
        "=" => value == wanted,
        ">" => number(value) > number(wanted),
        ">=" => number(value) >= number(wanted),
        "<" => number(value) < number(wanted),
        _ => number(value) <= number(wanted),
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn the_index_agrees_with_the_definition_in_an_order_that_replays(
        toggled in vec(clauses(), 1..100),
        messages in vec(vec((select(KEYS), prop_oneof![4 => select(NUMBERS), 1 => Just("x")]), 0..16), 10),
    ) {
        let expression = |clauses: &Vec<Clause>| {
            parse(&Vec::from_iter(clauses.iter().map(|it| [it.0, it.1, it.2].concat())).join("&"))
        };
        let expressions = Vec::from_iter(toggled.iter().map(expression));
        let mut indexes = [PredicateIndex::default(), PredicateIndex::default()];
        let mut present = BTreeSet::new();
        for (number, expression) in expressions.iter().enumerate() {
            let old = present.iter().copied().find(|&it: &usize| expressions[it] == *expression);
            match old {
                Some(old) => present.remove(&old),
                None => present.insert(number),
            };
            for index in &mut indexes {
                prop_assert_eq!(index.remove(expression), old);
                if old.is_none() {
                    *index.get_or_default(expression) = number;
                }
                prop_assert_eq!(index.is_empty(), present.is_empty());
            }
        }
        for message in &messages {
            let facts = facts(message);
            let holds = |&it: &usize| toggled[it].iter().all(|clause| clause_holds(clause, message));
            for (number, expression) in expressions.iter().enumerate() {
                prop_assert_eq!(expression_holds(expression, &facts), holds(&number));
                prop_assert_eq!(expression.holds(&facts), holds(&number));
            }
            let mut found = matching(&indexes[0], &facts);
            prop_assert_eq!(&found, &matching(&indexes[1], &facts));
            found.sort_unstable();
            prop_assert_eq!(found, Vec::from_iter(present.iter().copied().filter(holds)));
        }
    }

    #[test]
    fn canonical_text_parses_back_to_the_same_expression(
        texts in vec("[a! é]{1,3}(=|<|>=)[-1e. =<>&]{1,4}", 50),
        number in any::<f64>(),
    ) {
        for text in texts.into_iter().chain([format!("v>{number}")]) {
            if let Ok(expression) = Expression::parse(&text, 32) {
                prop_assert_eq!(parse(&expression.to_string()), expression);
            }
        }
    }
}
