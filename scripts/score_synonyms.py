"""Measure how well CLIP's text embeddings and WordNet tell a synonym from a neighbour.

python -m scripts.score_synonyms

The pairs are model-written. Every second one chose the thresholds, and the others check them.
"""

from functools import cache

import numpy as np

from edgecount.export import synonyms
from edgecount.export.classes import embed_classes
from edgecount.models.text import TextEncoder
from edgecount.runtime import likeness

SAME = """
cars/automobiles people/persons people/humans bicycles/bikes motorcycles/motorbikes
trucks/lorries sofas/couches airplanes/aeroplanes airplanes/planes pills/tablets sweets/candies
cookies/biscuits stones/rocks eggplants/aubergines zucchinis/courgettes doughnuts/donuts
children/kids cows/cattle pigs/hogs rabbits/bunnies seagulls/gulls cans/tins boxes/cartons
parcels/packages sneakers/trainers phones/cellphones televisions/tvs taxis/cabs boats/ships
cups/mugs chickens/hens prawns/shrimps pants/trousers suitcases/luggage pillows/cushions
rugs/carpets flashlights/torches wrenches/spanners tires/tyres strollers/prams
backpacks/rucksacks eyeglasses/spectacles ladybugs/ladybirds hamburgers/burgers
mandarins/tangerines chickpeas/garbanzos pedestrians/people helmets/hard_hats
shopping_carts/shopping_trolleys kiwis/kiwi_fruits
"""
DIFFERENT = """
cars/trucks cars/buses cars/vans trucks/buses trucks/vans cars/motorcycles bicycles/motorcycles
bicycles/scooters cars/people people/bicycles people/dogs cats/dogs men/women boys/girls
adults/children cows/horses sheep/goats cows/sheep pigs/cows ducks/geese chickens/ducks
pigeons/seagulls apples/oranges apples/pears apples/tomatoes lemons/limes oranges/lemons
peaches/apricots peaches/plums strawberries/raspberries blueberries/blackberries grapes/cherries
onions/potatoes carrots/potatoes bottles/cans bottles/jars cups/bowls plates/bowls forks/spoons
knives/forks screws/nails screws/bolts nuts/bolts pens/pencils coins/buttons chairs/tables
boxes/pallets boxes/bags shirts/pants shoes/socks boats/cars pills/capsules beads/marbles
red_cars/blue_cars red_apples/green_apples white_sheep/black_sheep full_bottles/empty_bottles
large_boxes/small_boxes ripe_tomatoes/unripe_tomatoes cupcakes/doughnuts books/magazines
bees/wasps almonds/walnuts bricks/tiles doors/windows laptops/phones airplanes/helicopters
people/cows cars/boxes eggs/potatoes
"""


def main() -> None:
    encoder = TextEncoder({})

    @cache
    def embedded(name):
        return embed_classes(encoder, [name.replace("_", " ")], pluralise=True)[0]

    for kind, text in (("synonyms", SAME), ("different things", DIFFERENT)):
        pairs = [pair.split("/") for pair in text.split()]
        cosines = np.array([synonyms.sameness(embedded(a), [embedded(b)])[0] for a, b in pairs])
        for part, own in (("choosing", cosines[::2]), ("checking", cosines[1::2])):
            grouped = (own >= likeness.SAME).sum()
            named = (own >= likeness.ALIKE).sum() - grouped
            print(f"{kind}, {part}: of {len(own)}, {grouped} grouped and {named} named as alike")


if __name__ == "__main__":
    main()
